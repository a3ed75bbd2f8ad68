package seal

// Resealer moves a sealed value to a new data key. It returns the value unchanged, and false, unless the key that is
// being replaced has sealed the value.
type Resealer func(label string, sealed []byte) (resealed []byte, changed bool)

// RecordResealer calls reseal for each sealed value in the stored record with the given key, and returns the record's
// new content. It returns the content unchanged for a record of another kind, or if no value has changed.
//
// Every package that stores sealed values must have such a function. A rotation of the data key would otherwise make
// those values unreadable.
type RecordResealer func(key string, content []byte, reseal Resealer) []byte
