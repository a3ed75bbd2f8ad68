// Package ledger runs typed transactions on the store, and commits each transaction together with its audit entries.
//
// # Transactions
//
// A [Table] is the set of JSON records of one type. Code reads and writes tables inside a function that it passes to
// [Ledger.Update] or [Ledger.View]. Transactions take no locks. A [Tx] remembers the revision of each record that it
// reads, and keeps its writes in memory. The commit then checks that none of those revisions has changed. If one has
// changed, Update runs the function again. Transactions that write are therefore serializable, even across servers,
// with respect to the records that they read with [Table.Get]. [Table.Scan] gives no such guarantee.
//
// Because the function may run more than once, it must not do anything that is unsafe to repeat.
//
// To store a new kind of record, declare a constant of type Table[YourRecord] with a key prefix of its own.
//
// # The committer
//
// Each ledger has one goroutine that writes to the store (committer.go). It takes all the transactions that are
// waiting, merges those that do not conflict into one batch (batch.go), and commits the batch with one disk sync. A
// single transaction never waits for a timer, and a burst of transactions shares the cost of each sync.
//
// # The audit log
//
// The committer appends each batch's audit entries to this server's hash chain in the same commit (chain.go). A change
// and its audit entry are therefore stored together or not at all. auditlog.go reads the chains, and trim.go removes
// their oldest entries.
//
// # Other parts
//
//   - [Table.Follow] keeps a copy of a table up to date, for code that reacts to changes.
//   - [Cache] keeps values that are expensive to build from a record.
//   - [Table.Anchor] makes the ledger fail if the store is wiped or restored while the server runs.
//   - [Fence] makes every transaction depend on one record, such as the header with the data key.
//   - [WithRetries] makes a transaction outlast a short outage of the store, without being applied twice.
//   - [Ledger.UpdateOptimistic] saves round trips to a remote store.
package ledger
