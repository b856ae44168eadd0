"""`fit`: varies params and starting values to lower a loss, by the gradient of the whole run."""
