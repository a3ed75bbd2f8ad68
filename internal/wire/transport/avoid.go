package transport

import "slices"

// Avoid makes the client try these addresses only after all its other routes, until undo is called.
func (c *Client) Avoid(addresses []string) (undo func()) {
	isAvoided := func(r route) bool { return slices.Contains(addresses, r.address) }
	c.Close()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.failed = slices.DeleteFunc(c.failed, isAvoided)
	for _, address := range addresses {
		c.failed = append(c.failed, route{address: address})
	}

	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.failed = slices.DeleteFunc(c.failed, isAvoided)
	}
}
