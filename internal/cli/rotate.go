package cli

import "github.com/spf13/cobra"

func newRotate(a *admin) *cobra.Command {
	return group("rotate", "Replace a key while the fleet keeps running", newRotateDataKey(a), newRotateMember(a))
}
