"""One-pass learning from streams whose samples depend on each other in time."""
