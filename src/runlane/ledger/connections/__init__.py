"""How operations reach the database: its address, the pools, outages and wake-ups."""
