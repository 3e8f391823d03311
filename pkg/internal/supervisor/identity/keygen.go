package identity

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"encoding/pem"
	"fmt"
	"math/big"
	"path"
	"strings"

	"filippo.io/keygen"
	"golang.org/x/crypto/ssh"

	"github.com/mirage/mirage/pkg/internal/sanitize/hostkeys"
)

// The sizes of RSA keys. The largest takes seconds to make.
const (
	minRSABits     = 2048
	defaultRSABits = 3072
	maxRSABits     = 4096
)

// keyKind is what a new key has in common with the one that it replaces.
type keyKind struct {
	algorithm string
	rsaBits   int
}

func (k keyKind) String() string { return fmt.Sprintf("%s %d", k.algorithm, k.rsaBits) }

func curveOf(algorithm string) elliptic.Curve {
	switch algorithm {
	case ssh.KeyAlgoECDSA256:
		return elliptic.P256()
	case ssh.KeyAlgoECDSA384:
		return elliptic.P384()
	case ssh.KeyAlgoECDSA521:
		return elliptic.P521()
	}
	return nil
}

func (k keyKind) canGenerate() bool {
	return k.algorithm == ssh.KeyAlgoED25519 || k.algorithm == ssh.KeyAlgoRSA ||
		curveOf(k.algorithm) != nil
}

// kindOf returns the kind of a key from its content, or from its name if the content
// cannot be parsed.
func kindOf(keyPath string, private []byte) keyKind {
	// Dropbear's format begins as a public key does.
	var dropbear struct {
		Algorithm string
		Rest      []byte `ssh:"rest"`
	}
	if hostkeys.IsDropbear(keyPath) && ssh.Unmarshal(private, &dropbear) == nil {
		var public struct {
			E, N *big.Int
			Rest []byte `ssh:"rest"`
		}
		if dropbear.Algorithm == ssh.KeyAlgoRSA && ssh.Unmarshal(dropbear.Rest, &public) == nil {
			return rsaKind(public.N.BitLen())
		}
		return kindOfMissing(hostkeys.Missing{Path: keyPath, Algorithm: dropbear.Algorithm})
	}
	signer, err := ssh.ParsePrivateKey(private)
	if err != nil {
		return kindOfMissing(hostkeys.Missing{Path: keyPath})
	}
	if public, ok := signer.PublicKey().(ssh.CryptoPublicKey); ok {
		if key, isRSA := public.CryptoPublicKey().(*rsa.PublicKey); isRSA {
			return rsaKind(key.N.BitLen())
		}
	}
	return keyKind{algorithm: signer.PublicKey().Type()}
}

// kindOfMissing returns the kind of a key whose content is not at hand: from its algorithm
// if that is known, and otherwise from its file name.
func kindOfMissing(key hostkeys.Missing) keyKind {
	name := path.Base(key.Path)
	kind := keyKind{algorithm: key.Algorithm}
	switch {
	case key.Algorithm == ssh.KeyAlgoRSA:
		return rsaKind(defaultRSABits)
	case kind.canGenerate():
		return kind
	case strings.Contains(name, "_rsa_"):
		return rsaKind(defaultRSABits)
	case strings.Contains(name, "_ecdsa_"):
		return keyKind{algorithm: ssh.KeyAlgoECDSA256}
	case strings.Contains(name, "_ed25519_"), !hostkeys.IsPrivateKey(name):
		return keyKind{algorithm: ssh.KeyAlgoED25519}
	}
	return kind
}

// rsaKind rounds a size up to one that Mirage makes.
func rsaKind(bits int) keyKind {
	const step = 1024
	bits = (bits + step - 1) / step * step
	return keyKind{algorithm: ssh.KeyAlgoRSA, rsaBits: min(max(bits, minRSABits), maxRSABits)}
}

// generate derives a key from secret, and returns the content of its two files.
func (k keyKind) generate(secret []byte, forDropbear bool) (private, public []byte, err error) {
	var key crypto.Signer
	switch k.algorithm {
	case ssh.KeyAlgoED25519:
		key = ed25519.NewKeyFromSeed(secret)
	case ssh.KeyAlgoRSA:
		key, err = keygen.RSA(k.rsaBits, secret)
	default:
		key, err = keygen.ECDSA(curveOf(k.algorithm), secret)
	}
	if err != nil {
		return nil, nil, err
	}
	publicKey, err := ssh.NewPublicKey(key.Public())
	if err != nil {
		return nil, nil, err
	}
	public = ssh.MarshalAuthorizedKey(publicKey)
	if forDropbear {
		private, err = marshalDropbear(key, publicKey)
		return private, public, err
	}
	block, err := ssh.MarshalPrivateKey(key, "")
	if err != nil {
		return nil, nil, err
	}
	return pem.EncodeToMemory(block), public, nil
}

// marshalDropbear writes the public key and then the private numbers, in SSH's encoding.
func marshalDropbear(key crypto.Signer, public ssh.PublicKey) ([]byte, error) {
	switch key := key.(type) {
	case *rsa.PrivateKey:
		numbers := struct{ D, P, Q *big.Int }{key.D, key.Primes[0], key.Primes[1]}
		return append(public.Marshal(), ssh.Marshal(numbers)...), nil
	case *ecdsa.PrivateKey:
		scalar, err := key.Bytes()
		numbers := struct{ D *big.Int }{new(big.Int).SetBytes(scalar)}
		return append(public.Marshal(), ssh.Marshal(numbers)...), err
	case ed25519.PrivateKey:
		return ssh.Marshal(struct {
			Algorithm string
			Key       []byte
		}{public.Type(), key}), nil
	}
	return nil, fmt.Errorf("dropbear has no format for a key of type %s", public.Type())
}
