package hadoopconf

import (
	"os"
	"os/user"
	"regexp"
	"strings"
)

// maxSubstitutions is Hadoop's limit for one value.
const maxSubstitutions = 20

// variable matches the innermost ${name}.
var variable = regexp.MustCompile(`\$\{([^}$ ]+)\}`)

func expandAll(raw map[string]string) Conf {
	conf := make(Conf, len(raw))
	for key, value := range raw {
		conf[key] = expand(value, raw)
	}
	return conf
}

// expand stops, as Hadoop does, at the first variable that has no value, and leaves it as it stands.
func expand(value string, raw map[string]string) string {
	for range maxSubstitutions {
		at := variable.FindStringSubmatchIndex(value)
		if at == nil {
			break
		}
		replacement, ok := resolve(value[at[2]:at[3]], raw)
		if !ok || strings.Contains(replacement, value[at[0]:at[1]]) {
			break
		}
		value = value[:at[0]] + replacement + value[at[1]:]
	}
	return value
}

func resolve(name string, raw map[string]string) (string, bool) {
	if name, ok := strings.CutPrefix(name, "env."); ok {
		return resolveEnv(name)
	}
	// The Java system properties that site files use.
	switch name {
	case "user.name":
		if me, err := user.Current(); err == nil {
			return me.Username, true
		}
	case "user.home":
		if home, err := os.UserHomeDir(); err == nil {
			return home, true
		}
	case "java.io.tmpdir":
		return "/tmp", true
	}
	value, ok := raw[name]
	return value, ok
}

// resolveEnv looks up NAME, NAME-DEFAULT (if unset) or NAME:-DEFAULT (if unset or empty).
func resolveEnv(expression string) (string, bool) {
	name, fallback, hasFallback := strings.Cut(expression, "-")
	name, orEmpty := strings.CutSuffix(name, ":")
	value, set := os.LookupEnv(name)
	if hasFallback && (!set || orEmpty && value == "") {
		return fallback, true
	}
	return value, set
}
