"""The linear algebra and the routes to a posterior. It sees arrays, never frames."""
