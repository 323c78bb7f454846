"""What the bots of every game share: profiles, their settings, running a match, and a clock that notices starvation."""
