"""What the buttons and forms of the Explorer do."""
