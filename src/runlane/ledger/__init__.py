"""What is true: the tables, their migrations and every SQL statement."""
