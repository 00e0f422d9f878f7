/* Preloaded into torchrun, which listens on every interface and has no option to do otherwise. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, __CONST_SOCKADDR_ARG given, socklen_t length) {
    const struct sockaddr *address = given.__sockaddr__;
    struct sockaddr_in four;
    struct sockaddr_in6 six;
    if (address->sa_family == AF_INET && given.__sockaddr_in__->sin_addr.s_addr == INADDR_ANY) {
        four = *given.__sockaddr_in__;
        four.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        address = (struct sockaddr *)&four;
    } else if (address->sa_family == AF_INET6 && IN6_IS_ADDR_UNSPECIFIED(&given.__sockaddr_in6__->sin6_addr)) {
        six = *given.__sockaddr_in6__;
        inet_pton(AF_INET6, "::ffff:127.0.0.1", &six.sin6_addr);
        address = (struct sockaddr *)&six;
    }
    return syscall(SYS_bind, socket, address, length);
}
