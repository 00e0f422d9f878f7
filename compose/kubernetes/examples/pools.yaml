# For `paceline apply`. The other files here are for `kubectl apply`.
kind: Pool
name: /research
reservation: {cpu: 2}
policy: elastic-fifo
