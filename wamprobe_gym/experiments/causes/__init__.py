"""Finding out why a model falls short, by changing one part of the loop at a time."""
