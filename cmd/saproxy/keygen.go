package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/saproxy/saproxy/cmd/saproxy/internal/master/keyfile"
)

func newKeygenCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keygen FILE",
		Short: "Make the master's key",
		Long: `Write a new private key to FILE, and its public key to FILE.pub. It replaces neither.

Keep FILE on the hosts that run a master. Every node gets FILE.pub, which is no secret.`,
		Example: "  saproxy keygen /etc/saproxy/master",
		Args:    cobra.ExactArgs(1),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		public, err := keyfile.Generate(args[0])
		if err != nil {
			return err
		}
		made := struct {
			Private string `json:"private"`
			Public  string `json:"public"`
			Key     string `json:"key"`
		}{args[0], args[0] + ".pub", keyfile.Fingerprint(public)}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), made)
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "made key %s: %s is for the master, and %s for the nodes\n", made.Key, made.Private, made.Public)
		return err
	}
	return cmd
}
