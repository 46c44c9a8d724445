"""A table's rows in runs and spools, and the loops over Arrow's buffers.

    batches -> number each row's key -> sort the keys -> counting sort of the rows -> chunks
            -> merge -> Arrow's buffers

A table uses the same runs, merges and cuts as records do, but an entry holds a chunk. A chunk has
some rows of one key, column by column. The key's columns are stored once, and numbers are narrowed
to the bytes that they use. Arrow's own batches would cost too much, since most chunks have only a
few rows.

A map task appends its batches to growing columns, and gives each row's key a number. If a text key
comes as a dictionary, each code is looked up once. A spill sorts only the distinct keys. A reduce
task copies chunks into Arrow's buffers, many groups at a time.

An `order_by` value starts with a rank of eight bytes, so each key's rows are radix sorted as
numbers. A chunk's position is that of its first row, so the chunks of different runs overlap. The
reduce task reads some chunks, sorts their rows, and passes on those that no later chunk can
precede. That takes bounded memory, and a cut may still fall between any two rows.
"""
