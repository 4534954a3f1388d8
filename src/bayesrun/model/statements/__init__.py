"""Each kind of statement, lowered to variables and laws."""
