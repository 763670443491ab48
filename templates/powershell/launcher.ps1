# The whole command line. It runs the script that is the first line of stdin, behind its length.
$ProgressPreference = 'SilentlyContinue'
$ErrorActionPreference = 'Stop'
if ($PSVersionTable.PSVersion.Major -lt 5) { throw 'PowerShell 5.1 or later is needed.' }
# .NET Framework's console stream can wait for ever on the pipe that Windows OpenSSH gives it.
$native = [Console].Assembly.GetType('Microsoft.Win32.Win32Native')
$stream = if ($native) {
    $handle = $native.GetMethod('GetStdHandle', [Reflection.BindingFlags]'NonPublic,Static').Invoke($null, @(-10))
    [IO.FileStream]::new([Microsoft.Win32.SafeHandles.SafeFileHandle]::new($handle, $false), [IO.FileAccess]::Read)
} else { [Console]::OpenStandardInput() }
$stdin = [IO.StreamReader]::new($stream, [Text.Encoding]::ASCII, $true, 65536)
$length, $text = $stdin.ReadLine().Split(' ')
# WinRM may have lost or repeated a part.
if ("$text".Length -ne $length) { exit 75 }
$runner = [Convert]::FromBase64String($text)
. ([ScriptBlock]::Create([Text.Encoding]::UTF8.GetString($runner)))
