"""What the bots of every game share: profiles, their settings, and a clock that notices starvation."""
