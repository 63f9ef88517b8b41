"""Contracts: the record, where sinks keep it, and the rules that it promises."""
