"""From what the user brings (sheets, folders, panels, matrices) to a checked study."""
