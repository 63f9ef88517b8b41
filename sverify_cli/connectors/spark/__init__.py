"""Checking a contract's promises on a Spark cluster, through Spark Connect."""
