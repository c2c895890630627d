"""Every feature through every interface, and untuned shapes of data, each beside the best peer."""
