"""What agents use. Import it through the `unpoison` package."""
