"""A file for each family of simulators, whose `reader_for(env)` gives a `Reader` or `None`.

The files are found by themselves, and none imports its library before it has seen an env of it.
"""
