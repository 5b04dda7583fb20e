"""The process and the machine: threads, memory, files, devices and the members of a cluster."""
