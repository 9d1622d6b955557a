"""What each HTTP route needs, so that our fields go in and our objects and errors come out."""
