"""Glue for `laglab capture`: many captures and their manifest, what is printed and exported, models and replay."""
