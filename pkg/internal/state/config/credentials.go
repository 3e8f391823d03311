package config

import (
	"fmt"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
)

const credentialFilesKey = "credential_files"

// usualCredentialFiles is the default of Settings.CredentialFiles.
func usualCredentialFiles() []string {
	return []string{
		".env*", "*.env", ".envs/", ".secrets/", ".dev.vars",
		".npmrc", ".pypirc", ".netrc", "_netrc", ".pgpass", ".my.cnf",
		".git-credentials", ".vault-token",
		".aws/credentials", ".cargo/credentials*", ".docker/config.json",
		".gem/credentials", ".kube/config",
		"client_secret*.json", "credentials.json",
		".ssh/", ".gnupg/", "id_{rsa,dsa,ecdsa,ed25519}*", "*_{rsa,ed25519,key}",
		"*.{pem,key,p8,p12,pfx,ppk,jks,keystore}",

		// Public keys, examples and the files of dependencies are no secrets.
		"!*.pub", "!*.{example,sample,template,tmpl,dist}",
		"!.env*{example,sample,template}*", "!{example,sample}.env",
		"!node_modules/", "!site-packages/",
	}
}

func checkFileGlob(glob string) error {
	if _, err := pathfilter.Compile(strings.TrimPrefix(glob, "!")); err != nil {
		return fmt.Errorf("%q is not a glob such as .env*, secrets/ or !*.example", glob)
	}
	return nil
}
