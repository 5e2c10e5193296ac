"""The manual and the course as a static site."""
