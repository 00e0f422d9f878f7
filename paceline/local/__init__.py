"""What a command finds on its own machine: the data folder, TLS files and the bus that its flags name."""
