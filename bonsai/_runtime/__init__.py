"""The process and the machine: threads, devices and optional packages."""
