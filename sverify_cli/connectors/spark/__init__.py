"""Checking a contract's promises and comparing tables on a Spark cluster, through Spark Connect."""
