"""The user's data on the host: its checks, and the forms in which it goes to the devices."""
