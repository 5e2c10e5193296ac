"""What the Explorer knows, in the shapes that the browser takes."""
