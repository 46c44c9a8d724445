"""What the operators on tables share. Their streams are of Arrow tables, called batches."""
