"""What all the formats of tables share: schemas, and the interfaces of inputs and outputs."""
