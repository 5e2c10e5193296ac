"""One layer made ready for drawing."""
