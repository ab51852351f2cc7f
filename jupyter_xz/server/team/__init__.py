"""What a team's hub puts in front of the API: signing in, and an origin for each page."""
