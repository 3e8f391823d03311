package guest

import "errors"

func run([]string) error {
	return errors.New("this build has no agent for macOS guests")
}
