"""The audit: did a trial's own packets get the link that it asked for?"""
