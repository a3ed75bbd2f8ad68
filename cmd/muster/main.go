// Command muster admits machines to Kubernetes without a shared secret.
package main

import (
	"os"

	"github.com/muster-k8s/muster/internal/cli"
)

func main() { os.Exit(cli.Main()) }
