"""Hadoop Streaming's contract, on which mrjob's rests too. Records travel as blocks of lines."""
