# A web service of three instances. Change GREETING and apply it again for a rolling update.
#   paceline apply -f examples/service.yaml && paceline wait --ready web && paceline get endpoints web
kind: Job
name: web
type: service
instances: 3
resources: {cpu: 0.1, memory: 64Mi}
ports: [http]
readiness_probe: {http_get: {port: http, path: /}, period: 500ms}
liveness_probe: {tcp_socket: {port: http}, initial_delay: 10s}
max_unavailable: 1
ready_timeout: 1m
env: {GREETING: hello}
command:
  - python3
  - -c
  - |
    import os
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Greeter(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(f"{os.environ['GREETING']} from instance {os.environ['PACELINE_INSTANCE']}\n".encode())

    ThreadingHTTPServer((os.environ["PACELINE_ADDRESS"], int(os.environ["PORT_HTTP"])), Greeter).serve_forever()
