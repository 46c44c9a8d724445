"""`window`: columns that each row gets from the rows around it in its group."""
