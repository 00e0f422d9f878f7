"""What a process keeps or opens on its own machine: the data folder, TLS files and the bus."""
