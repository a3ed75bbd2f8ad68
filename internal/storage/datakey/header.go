// Package datakey keeps the store's header, which holds the store's format and its data key.
package datakey

// Format is the newest format of the store that this program can use.
const Format = 2
