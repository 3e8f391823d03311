// Package policy decides what an agent may do. Its Gate is the one gate of the engine, and
// judges each call against the caller's profile in config.toml. A person at the command line
// has no profile, and is always let through.
//
// Gate.Admit runs before the arguments are read. It refuses an operation that the profile
// never allows, and says which VMs, secrets and host paths the caller may know of.
//
// Gate.Authorize runs once the call is resolved. The first step that refuses ends the call:
//
//  1. Rules (rules.go, match.go): do the lists allow, ask and deny permit the operation on
//     these VMs, and each other operation whose work the call does?
//  2. Reach (reach.go, paths.go): do the call and its VMs stay within the profile's host
//     folders, network, secrets and devices?
//  3. Names (gate.go): does a VM that is hidden from the caller have one of the new names?
//  4. The policy command (command.go): does the profile's own program allow the call?
//  5. Risks (risks.go, hidden.go): what would a person have to agree to? This only makes a list.
//  6. Quotas (package quota): is there room? purge.go says which trash may go to make some.
//  7. Approval (package approval): has a person granted the risks, and what steps 1 and 4
//     asked about? If the call has a review, it runs here, and the approval is for that content.
//
// Only then is any trash purged.
package policy
