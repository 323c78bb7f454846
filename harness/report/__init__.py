"""Reports: pages that are one offline file."""
