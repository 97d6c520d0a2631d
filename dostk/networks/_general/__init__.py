"""Any network that dostk counts, in integers of up to 53 bits that doubles hold exactly."""
