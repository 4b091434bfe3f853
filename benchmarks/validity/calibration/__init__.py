"""The error rate of every p-value, and the coverage of every interval, in every study design.

To add a design, register a function in `designs`. To add an output column, return its outcome from
the command's function in `table.COMMANDS`. Then run the command's rows and commit its table.
"""
