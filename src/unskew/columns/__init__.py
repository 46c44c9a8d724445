"""What a table's columns are beyond Arrow's plain types: categories, periods, objects and so on."""
