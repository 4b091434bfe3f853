"""The typed contents of run.json and the tables of each kind of result.

Field names are the keys of run.json, so they are stored data. A new field needs a default, which
applies to results written before it existed. Any other change needs a new format version and a
function in `connectra.results.migrations`.
"""
