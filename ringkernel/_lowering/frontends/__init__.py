"""From what users have to a Program. Each imports its framework only when it is used."""
