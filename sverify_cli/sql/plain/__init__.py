"""The commonest rules and views, run by Arrow. Importing DataFusion and sqlglot takes longer than a million rows do.

SQL is plain only if DataFusion would run it without an error or a notice, and it gets DataFusion's answer.
"""
